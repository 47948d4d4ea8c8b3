"""The steps of a stable-baselines3 `MlpPolicy`, from an observation to its deterministic action."""

from typing import Any

import numpy as np

from .steps import Clip, Function, Linear, Scale, Step, UnsupportedModel

_ACTIVATIONS = {"ReLU": "relu", "Tanh": "tanh", "Sigmoid": "logistic", "Identity": "identity"}


def stable_baselines_steps(model: Any) -> tuple[int, list[Step]]:
    """Return the number of inputs and the steps of a PPO, A2C, SAC, TD3 or DDPG learner, or of its policy."""
    policy = getattr(model, "policy", model)
    actor, space = getattr(policy, "actor", policy), policy.action_space
    if type(actor.features_extractor).__name__ != "FlattenExtractor" or not hasattr(space, "low"):
        raise UnsupportedModel("a policy other than MlpPolicy with continuous actions")
    if policy is not model and model.get_vec_normalize_env() and model.get_vec_normalize_env().norm_obs:
        raise UnsupportedModel("observations that VecNormalize scales")
    if hasattr(actor, "mlp_extractor"):
        steps = _layer_steps(actor.mlp_extractor.policy_net) + _layer_steps(actor.action_net)
    else:
        steps = _layer_steps(actor.latent_pi) if hasattr(actor, "latent_pi") else []
        steps += _layer_steps(actor.mu)
    low, high = space.low.astype(float), space.high.astype(float)
    inputs = int(np.prod(policy.observation_space.shape))
    if not policy.squash_output:
        return inputs, [*steps, Clip(low, high)]
    if isinstance(steps[-1], Linear):  # TD3's network ends in its own tanh
        steps.append(Function.named("tanh"))
    return inputs, [*steps, Scale((low + high) / (low - high), 2 / (high - low))]  # from -1..1 to low..high


def _layer_steps(layer: Any) -> list[Step]:
    kind = type(layer).__name__
    if kind == "Sequential":
        return [step for part in layer for step in _layer_steps(part)]
    if kind == "Linear":
        bias = 0.0 if layer.bias is None else layer.bias.numpy(force=True)
        return [Linear.of(layer.weight.numpy(force=True).T, bias)]
    return [Function.named(_ACTIVATIONS.get(kind, kind))]
