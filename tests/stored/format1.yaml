metric: {name: learning_rate, goal: minimize}
early_terminate: {min_iter: 2}
test_seeds: 1
parameters:
  algo: ppo
  env: Pendulum-v1
  preset: none
  num_envs: 4
  num_steps: 8
  hidden: 4
  total_timesteps: 128
  eval_episodes: 2
  tile_width: 2
  lr: {values: [1e-3, 1e-2, 1e38]}
