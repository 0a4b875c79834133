"""A Flax network of your own: jaxpg train ppo CartPole-v1 network=residual:Residual "hidden=[]" """

import flax.linen as nn


class Residual(nn.Module):
    """From a batch of observations to [batch, features]. jaxpg adds the `hidden` layers and the heads."""

    width: int = 32
    blocks: int = 2

    @nn.compact
    def __call__(self, obs):
        x = nn.Dense(self.width)(obs.reshape(obs.shape[0], -1))
        for _ in range(self.blocks):
            x += nn.Dense(self.width)(nn.relu(nn.Dense(self.width)(nn.LayerNorm()(x))))
        return nn.LayerNorm()(x)


wide = Residual(width=128)  # network=residual:wide
