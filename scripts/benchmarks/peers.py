"""The peers' side of the benchmark, run in their own environment. Each spreads its members over JAX's devices."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Work = tuple[Callable[[], float], dict[str, Any]]
MEMBERS = 8


def _spread(function: Callable[..., Any], members: Any, *shared: Any) -> Callable[[], Any]:
    """`function` of each device's share of `members`."""
    if jax.device_count() > 1:
        mesh, rows = Mesh(np.array(jax.devices()), ("members",)), PartitionSpec("members")
        inputs = (rows, *(PartitionSpec() for _ in shared))
        function = jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=rows, check_vma=False)
        members = jax.device_put(members, NamedSharding(mesh, rows))
        shared = jax.device_put(shared, NamedSharding(mesh, PartitionSpec()))
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(members, *shared))


def evorl(width: int, batch: int) -> Work:
    """A round is 512 steps and critic updates, 256 actor updates and 16 episodes for each member, as in our preset."""
    shard_map: Any = jax.shard_map  # EvoRL passes an argument that JAX has renamed
    vars(jax)["shard_map"] = lambda *args, check_rep=True, **more: shard_map(*args, check_vma=check_rep, **more)
    from evorl.algorithms.meta.pbt_sac.pbt_param_sac import PBTParamSACWorkflow
    from omegaconf import OmegaConf

    ranges = {"actor_loss_weight": (0.01, 10), "critic_loss_weight": (0.01, 10), "discount_g": (2, 12)}
    space = {name: {"low": low, "high": high} for name, (low, high) in (ranges | {"log_alpha": (-5, 0)}).items()}
    config = OmegaConf.create(f"""
        seed: 0
        output_dir: {tempfile.gettempdir()}
        checkpoint: {{enable: false}}
        env: {{env_name: Pendulum-v1, env_type: gymnax, max_episode_steps: 200}}
        pop_size: {MEMBERS}
        workflow_steps_per_iter: 256
        random_timesteps: 1024
        warmup_steps: 256
        num_iters: 500
        bottom_ratio: 0.2
        top_ratio: 0.2
        num_eval_envs: 128
        eval_episodes: 128
        eval_interval: 25
        save_replay_buffer: false
        search_space: {space}
        perturb_factor: {dict.fromkeys(space, 0.2)}
        target_workflow:
          workflow_cls: evorl.algorithms.meta.pbt_sac.param_sac.ParamSACWorkflow
          agent_network: {{critic_hidden_layer_sizes: {[width] * 2}, actor_hidden_layer_sizes: {[width] * 2}}}
          batch_size: {batch}
          num_envs: 1
          rollout_length: 2
          num_updates_per_iter: 1
          actor_update_interval: 2
          num_eval_envs: 16
          eval_episodes: 16
          eval_interval: 8192
          fold_iters: 256
          total_timesteps: 10000000
          replay_buffer_capacity: 1000000
          normalize_obs: false
          discount: 0.99
          tau: 0.005
          alpha: 0.2
          optimizer: {{lr: 0.0003, grad_clip_norm: 0}}
    """)
    workflow = PBTParamSACWorkflow.build_from_config(config, enable_jit=True)
    state = workflow.init(jax.random.PRNGKey(0))

    def one_round() -> float:
        nonlocal state
        _, state = jax.block_until_ready(workflow.step(state))
        return workflow.config.pop_size * 512  # it drops members that the devices cannot share evenly

    return one_round, {}


def _rejax() -> Any:
    from gymnax.environments.environment import Environment

    step = Environment.step

    def old_step(*args: Any, **more: Any) -> tuple[Any, ...]:  # Rejax expects one flag for an episode's end
        obs, state, reward, terminated, truncated, info = step(*args, **more)
        return obs, state, reward, terminated | truncated, info

    Environment.step = old_step
    import rejax

    return rejax


def _whole_runs(agent: Any, layout: str, work: int) -> Work:
    each = jax.vmap(agent.train) if layout == "vmap" else partial(jax.lax.map, agent.train)
    train = _spread(each, jax.random.split(jax.random.PRNGKey(0), MEMBERS))

    def one_run() -> float:
        train()
        return MEMBERS * work

    return one_run, {}


def rejax_ppo(layout: str) -> Work:
    """Whole runs as long as our rounds, with the same networks, normalisers and evaluation episodes."""
    rejax, steps = _rejax(), 32 * 16 * 128
    ppo = rejax.PPO.create(
        env="CartPole-v1",
        agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "relu"},
        num_envs=16,
        num_steps=128,
        num_epochs=4,
        num_minibatches=8,
        normalize_observations=True,
        normalize_rewards=True,
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    )

    def evaluate(agent: Any, state: Any, key: jax.Array) -> Any:
        return rejax.evaluate.evaluate(agent.make_act(state), key, agent.env, agent.env_params, 32, 500)

    return _whole_runs(ppo.replace(eval_callback=evaluate), layout, steps)


def rejax(width: int, batch: int, layout: str) -> Work:
    """Whole runs, with no PBT. Its last evaluation has as many steps per update as our rounds have."""
    steps, random_steps = 4096, 128
    sac = _rejax().SAC.create(
        env="Pendulum-v1",
        hidden_layer_sizes=(width, width),
        batch_size=batch,
        num_envs=1,
        total_timesteps=steps,
        fill_buffer=random_steps,
        buffer_size=2 * steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    )
    return _whole_runs(sac, layout, steps - random_steps)


def evosax() -> Work:
    """Rollouts alone, of 50x50 feed-forward policies, which have as many weights as our RNN."""
    from evosax.problems import GymnaxProblem
    from evosax.problems.networks import MLP, categorical_output_fn

    members, steps, key = 128, 500, jax.random.key(0)
    policy = MLP(layer_sizes=(50, 50, 2), output_fn=categorical_output_fn)
    problem = GymnaxProblem("CartPole-v1", policy, episode_length=steps, num_rollouts=1, use_normalize_obs=True)

    def score(population: Any, key: jax.Array, state: Any) -> Any:
        fitness, after, _ = problem.eval(key, population, state)
        return fitness, jax.tree.map(lambda leaf: leaf[None], after)

    evaluate = _spread(score, jax.vmap(problem.sample)(jax.random.split(key, members)), key, problem.init(key))

    def one_generation() -> float:
        evaluate()
        return members * steps

    return one_generation, {}
