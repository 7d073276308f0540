"""The peers' side of the benchmark, run in their own environment. Each spreads its members over JAX's devices."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.work import Work

MEMBERS = 8
_ROWS = PartitionSpec("members")


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("members",))


def _spread(function: Callable[..., Any], shared: int = 0) -> Callable[..., Any]:
    """`function` of each device's share of the members, and of `shared` more arguments."""
    if jax.device_count() > 1:
        inputs = (_ROWS, *[PartitionSpec()] * shared)
        function = jax.shard_map(function, mesh=_mesh(), in_specs=inputs, out_specs=_ROWS, check_vma=False)
    return jax.jit(function)


def _placed(members: Any, *shared: Any) -> tuple[Any, ...]:
    """Where `_spread` wants them, so that no timed call moves them."""
    if jax.device_count() == 1:
        return members, *shared
    rows, whole = (NamedSharding(_mesh(), spec) for spec in (_ROWS, PartitionSpec()))
    return jax.device_put(members, rows), *jax.device_put(shared, whole)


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

    def learn(state: Any) -> Iterator[Any]:
        while True:
            metrics, state = workflow.step(state)
            yield metrics.pop_episode_returns

    return Work(one_round, lambda seed: learn(workflow.init(jax.random.PRNGKey(seed))))


def _rejax() -> Any:
    from gymnax.environments.environment import Environment

    step = Environment.step

    def old_step(*args: Any, **more: Any) -> tuple[Any, ...]:  # Rejax expects one flag for an episode's end
        obs, state, reward, terminated, truncated, info = step(*args, **more)
        return obs, state, reward, terminated | truncated, info

    Environment.step = old_step
    import rejax

    return rejax


def _scored(agent: Any, episodes: int) -> Any:
    from rejax.evaluate import evaluate

    def callback(agent: Any, state: Any, key: jax.Array) -> Any:
        limit = agent.env.default_params.max_steps_in_episode
        return evaluate(agent.make_act(state), key, agent.env, agent.env_params, episodes, limit)

    return agent.replace(eval_callback=callback)


def _whole_runs(agent: Any, by_rounds: Any, layout: str, work: int, members: int = MEMBERS) -> Work:
    """`by_rounds` is the agent whose runs are as long as our rounds. It learns by one after another."""

    def each(function: Callable[..., Any]) -> Callable[..., Any]:
        return _spread(jax.vmap(function) if layout == "vmap" else partial(jax.lax.map, function))

    def keys(seed: int) -> Any:
        return _placed(jax.random.split(jax.random.PRNGKey(seed), members))[0]

    train, first = each(agent.train), keys(0)
    init, go_on = each(by_rounds.init_state), each(lambda state: by_rounds.train(train_state=state))

    def one_run() -> float:
        jax.block_until_ready(train(first))
        return members * work

    def learn(state: Any) -> Iterator[Any]:
        while True:
            state, (_, returns) = go_on(state)
            yield np.mean(returns, axis=-1)

    return Work(one_run, lambda seed: learn(init(keys(seed))))


def rejax_ppo(layout: str) -> Work:
    """Whole runs as long as our rounds, with the same networks, normalisers and evaluation episodes."""
    steps = 32 * 16 * 128
    ppo = _rejax().PPO.create(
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
    ppo = _scored(ppo, 32)
    return _whole_runs(ppo, ppo, layout, steps)


def rejax(width: int, batch: int, layout: str, members: int = MEMBERS) -> Work:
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
    by_rounds = _scored(sac, 16).replace(total_timesteps=512, eval_freq=512, buffer_size=2**16)
    return _whole_runs(sac, by_rounds, layout, steps - random_steps, members)


def evosax() -> Work:
    """Its rate is of rollouts alone, of 50x50 feed-forward policies, which have as many weights as our RNN."""
    import optax
    from evosax.algorithms import SimpleGA
    from evosax.problems import GymnaxProblem
    from evosax.problems.networks import MLP, categorical_output_fn

    members, steps, key = 128, 500, jax.random.key(0)
    policy = MLP(layer_sizes=(50, 50, 2), output_fn=categorical_output_fn)
    problem = GymnaxProblem("CartPole-v1", policy, episode_length=steps, num_rollouts=1, use_normalize_obs=True)

    def score(population: Any, key: jax.Array, state: Any) -> Any:
        fitness, after, _ = problem.eval(key, population, state)
        return fitness, jax.tree.map(lambda leaf: leaf[None], after)

    def first(key: jax.Array) -> tuple[Any, ...]:
        return _placed(jax.vmap(problem.sample)(jax.random.split(key, members)), key, problem.init(key))

    evaluate, inputs = _spread(score, shared=2), first(key)
    ga = SimpleGA(members, problem.sample(key), optax.constant_schedule(0.03))  # as our preset mutates

    def one_generation() -> float:
        jax.block_until_ready(evaluate(*inputs))
        return members * steps

    @jax.jit
    def generation(key: jax.Array, state: Any, statistics: Any) -> tuple[Any, ...]:
        key, ask, play, tell = jax.random.split(key, 4)
        population, state = ga.ask(ask, state, ga.default_params)
        returns, statistics = evaluate(population, play, statistics)
        state, _ = ga.tell(tell, population, -returns, state, ga.default_params)
        return returns, key, state, jax.tree.map(lambda leaf: leaf[0], statistics)

    def learn(*carry: Any) -> Iterator[Any]:
        while True:
            returns, *carry = generation(*carry)
            yield returns

    def start(seed: int) -> Iterator[Any]:
        population, key, statistics = first(jax.random.key(seed))
        return learn(key, ga.init(key, population, np.zeros(members, np.float32), ga.default_params), statistics)

    return Work(one_generation, start)
