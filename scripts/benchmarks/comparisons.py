"""What is compared with what."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

_PENDULUM, _CARTPOLE = -200, 475  # returns that show the task learned


@dataclass(frozen=True)
class Contender:
    """A function of a module in this folder, with its arguments."""

    label: str
    function: str
    arguments: dict[str, Any] = field(default_factory=dict)
    cpu_devices: int = 1
    checkout: Path = Path(__file__).parents[2]  # whose package and scripts run it

    @property
    def module(self) -> str:
        return self.function.partition(".")[0]


@dataclass(frozen=True)
class Comparison:
    work: str
    unit: str
    ours: Contender
    rivals: list[Contender]  # one rival's settings, of which the fastest counts
    score: float | None = None  # a return that both sides are timed to

    def against(self, checkout: Path) -> "Comparison":
        """Our side, against itself in another checkout. Wide networks get short rounds, so that turns can be short."""
        ours, config = self.ours, self.ours.arguments.get("config", ())
        if "agent.batch_size=256" in config:
            ours = replace(ours, arguments=ours.arguments | {"config": (*config, "pbt.updates_per_round=25")})
        rival = replace(ours, label=str(checkout), checkout=checkout.absolute())
        return replace(self, ours=ours, rivals=[rival], score=None)


def comparisons(cores: int) -> dict[str, Comparison]:
    """`cores` is 1 on an accelerator, where every contender sees all the devices."""

    def ours(*config: str, label: str = "evorl-ext", **arguments: Any) -> Contender:
        return Contender(label, "ours.rounds", {"config": config, **arguments}, cores)

    def peer(name: str, layouts: tuple[str, ...] = (), members: int = 8, **arguments: Any) -> list[Contender]:
        most = max(n for n in range(1, cores + 1) if members % n == 0)  # peers need an even split
        return [
            Contender(
                f"{name.replace('_', ' ')}, {f'{layout}, ' * bool(layout)}{devices} CPU device(s)",
                f"peers.{name.lower()}",
                arguments | ({"layout": layout} if layout else {}),
                devices,
            )
            for devices in sorted({1, most})
            for layout in (layouts if devices == most else layouts[:1]) or ("",)
        ]

    sac, updates = "pbt-paramsac-pendulum", "member-updates/s"
    wide = ("agent.hidden_sizes=[256,256]", "agent.batch_size=256")
    deep = ("agent.hidden_sizes=[256,256,256]", "agent.batch_size=256")
    rebrac = ("pbt-rebrac-pendulum", *deep)
    genetic = ("ga-rnn-cartpole", "population.size=128", "evolution.eval_steps=500", "evolution.episodes=1")

    def plain(part: str, outputs: int) -> str:
        return f"agent.{part}=python:evorl_ext.networks.mlp.MLP(hidden_sizes=(64, 64), outputs={outputs})"

    def form(name: str, work: str, *config: str, unit: str = updates) -> Comparison:
        return Comparison(work, unit, ours(*config), [ours(*config, without=name, label="its plain form")])

    def flops(work: str, *config: str) -> Comparison:
        products = [
            Contender(f"a float32 product 2048 wide, {n} CPU device(s)", "ours.product", {"size": 2048}, n)
            for n in sorted({1, cores})
        ]
        return Comparison(work, "GFLOP/s", ours(*config, flops=True), products)

    def hopper(width: int, batch: int) -> Comparison:
        """One environment, two scalar critics, and a critic and an actor update for each step."""
        given = {"task": "Hopper-v5", "width": width, "batch": batch, "steps": 256}
        return Comparison(
            f"One SAC member on Gymnasium's Hopper, 2x{width}, batch {batch}",
            "steps/s",
            Contender("evorl-ext", "ours.on_host", given, cores),
            [Contender("Stable-Baselines3", "sb3.sac", given)],
        )

    def loading(work: str, rival: str, **given: Any) -> Comparison:
        plain = Contender(rival, "loading.read", given | {"plain": True})
        return Comparison(work, "rows/s", Contender("evorl-ext", "loading.read", given), [plain])

    like_rejax = (sac, "agent.actor_period=1", "agent.learn_alpha=true", plain("actor", 2), plain("critic", 1))
    return {
        "evorl-64": Comparison(
            "PBT over SAC, 2x64, batch 128", updates, ours(sac), peer("EvoRL", width=64, batch=128), _PENDULUM
        ),
        "evorl-256": Comparison(
            "PBT over SAC, 2x256, batch 256", updates, ours(sac, *wide), peer("EvoRL", width=256, batch=256), _PENDULUM
        ),
        "rejax": Comparison(
            "SAC, 2x64, batch 128, an actor step in every update",
            updates,
            ours(sac, "agent.actor_period=1"),
            peer("Rejax", ("vmap", "map"), width=64, batch=128),
            _PENDULUM,
        ),
        "rejax-equal": Comparison(
            "SAC with Rejax's networks, 2x64, batch 128, an actor step in every update",
            updates,
            ours(*like_rejax),
            peer("Rejax", ("vmap", "map"), width=64, batch=128),
            _PENDULUM,
        ),
        "rejax-one": Comparison(
            "SAC with Rejax's networks, and one member",
            updates,
            ours(*like_rejax, "population.size=1"),
            [Contender("Rejax", "peers.rejax", {"width": 64, "batch": 128, "layout": "vmap", "members": 1})],
        ),
        "rejax-ppo": Comparison(
            "PPO on CartPole, 2x64, 16 environments of 128 steps, 4 epochs of 8 minibatches",
            "member-steps/s",
            ours("pbt-ppo-cartpole", "online.rollout_steps=128", "pbt.updates_per_round=1024", "fitness.episodes=32"),
            peer("Rejax_PPO", ("vmap", "map")),
            _CARTPOLE,
        ),
        "evosax": Comparison(
            "128 policies on CartPole, 500 steps each",
            "environment steps/s",
            ours(*genetic),
            peer("evosax", members=128),
            _CARTPOLE,
        ),
        "flops": flops("ReBRAC, 3x256, batch 256", *rebrac),
        "flops-sac": flops("SAC, 3x256, batch 256, 51 atoms", "pbt-sac-pendulum", *deep),
        "layout": Comparison(
            "ReBRAC, 3x256, batch 256",
            updates,
            ours(*rebrac, "pbt.updates_per_round=50"),
            [ours(*rebrac, "pbt.updates_per_round=50", "population.layout=vmap", "population.devices=1", label="vmap")],
        ),
        "bfloat16": Comparison(
            "ReBRAC, 3x256, batch 256",
            updates,
            ours(*rebrac, "pbt.updates_per_round=50", "agent.compute_dtype=bfloat16", label="bfloat16"),
            [ours(*rebrac, "pbt.updates_per_round=50", label="float32")],
        ),
        "scaling": Comparison(
            "PBT over SAC, 2x64, batch 128",
            updates,
            ours(sac, "population.size=80", label="80 members"),
            [ours(sac, label="8 members")],
        ),
        "gradients": form("gradients", "Written-out gradients, in SAC at 2x64", sac),
        "branch": form(
            "branch",
            "A branch as a loop, in ReBRAC at 3x64 under vmap",
            "pbt-rebrac-pendulum",
            "population.layout=vmap",
        ),
        "scatter": form("scatter", "The projection as a scatter, in SAC at 2x64 with 51 atoms", "pbt-sac-pendulum"),
        "sb3-64": hopper(64, 128),
        "sb3-256": hopper(256, 256),
        "loading": loading("A D4RL file of 17 observations and 6 actions", "h5py", rows=1_000_000, log=False),
        "loading-log": loading("A plant's log as CSV", "pandas", rows=1_000_000, log=True),
    }
