method: bayes
run_cap: 32
seeds: 3
test_seeds: 8
early_terminate: {type: hyperband, min_iter: 3}
parameters:
  algo: {value: ppo}
  env: {value: Pendulum-v1}
  eval_episodes: {value: 32}
  lr: {distribution: log_uniform_values, min: 1e-4, max: 1e-2}
  gamma: {distribution: one_minus_log_uniform_values, min: 0.9, max: 0.999}
