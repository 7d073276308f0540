import atexit
import gc
import os
import platform
import shutil
import tempfile
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from jax._src import compiler, lru_cache

# More devices than cores, so that uneven populations are tested on any machine.
jax.config.update("jax_num_cpu_devices", 4)
# Most of the suite is compiling, so XLA's optimisations are off, except under the fixture `optimised`.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# Splitting a program among threads costs a tenth more, and the other worker has the other core.
_FLAGS = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_parallel_codegen_split_count=1"
_FLAGS += " --xla_cpu_max_isa=AVX2" * (platform.machine() == "x86_64")  # a failure then repeats on any such machine
# The older emitters, which jax 0.11 lacks, compile faster. With them, LLVM's FastISel gets ReBRAC's gradients wrong.
_OLDER = " --xla_cpu_use_fusion_emitters=false --xla_backend_extra_options=-fast-isel=false"
_OLDER *= jax.__version_info__ < (0, 11)
os.environ["XLA_FLAGS"] = _FLAGS + _OLDER
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share a GPU
# Only a profiler reads the source lines that a program is labelled with.
jax.config.update("jax_traceback_in_locations_limit", 0)
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
gc.set_threshold(50_000)  # tracing makes many objects, and JAX's caches make each full search slow
# PB2's small factorisations are slower on several threads, when the cores are busy.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

# One fresh cache for the workers and the processes that they start, and never the user's own.
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("EVORL_EXT_TEST_CACHE") or tempfile.mkdtemp()
    if "EVORL_EXT_TEST_CACHE" not in os.environ:
        atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
    os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp()  # for the record of whose runs are whose
    atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_compilation_cache_max_size", 2**32)  # a bounded cache is locked while it is written
lru_cache.LRUCache._evict_if_needed = lambda *_, **__: None  # it never fills, and this reads every entry at each write
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(2**32)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_UNCHANGING, _SIMULATORS = ("python:racers.", "python:structured.Lamp"), {}


def pytest_collection_modifyitems(items):
    """Files that throw compiled programs away follow those that share them. Quick ones fill the end."""
    forgetful = {item.path for item in items if {"optimised", "fresh_programs"} & set(item.fixturenames)}
    quick = ("buffers", "config", "datasets", "networks", "search")
    items.sort(key=lambda item: (item.path.parent.name in quick, item.path in forgetful))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cpu") and jax.default_backend() != "cpu":
        pytest.skip("it is about CPU devices; set JAX_PLATFORMS=cpu to run it")


@pytest.fixture(scope="session", autouse=True)
def _at_most_the_accelerators_at_hand():
    """Most runs here ask for two devices, and test nothing that needs them."""
    from evorl_ext.population.layout import Population

    create = Population.create

    def on_those(size, layout="auto", devices=None, small=False):
        return create(size, layout, devices and min(devices, jax.device_count()), small)

    with pytest.MonkeyPatch.context() as patch:
        if jax.default_backend() != "cpu":
            patch.setattr(Population, "create", on_those)
        yield


@pytest.fixture(scope="session", autouse=True)
def _our_classes_share_programs():
    """A run with its user's own classes is always traced afresh, as they may have changed. These never do."""
    from evorl_ext.build import simulator
    from evorl_ext.config.run import RunConfig

    own_objects, make = RunConfig.own_objects.fget, simulator.make_simulator

    def changeable(config):
        return [name for name in own_objects(config) if not name.startswith(_UNCHANGING)]

    def make_once(name, *options):
        if not name.startswith(_UNCHANGING):
            return make(name, *options)
        if (key := (name, repr(options))) not in _SIMULATORS:
            _SIMULATORS[key] = make(name, *options)
        return _SIMULATORS[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RunConfig, "own_objects", property(changeable))
        patch.setattr(simulator, "make_simulator", make_once)
        yield


@pytest.fixture(scope="module", autouse=True)
def _room_for_programs():
    """Sooner than a run would make it, so that none does within a test that counts compilations."""
    from evorl_ext.backend.compiling import make_room_for_programs

    make_room_for_programs(most_used=0.4)


@pytest.fixture
def real_data():
    if "EVORL_EXT_TEST_DATA" not in os.environ:
        pytest.skip("set EVORL_EXT_TEST_DATA to the folder of real datasets")
    return Path(os.environ["EVORL_EXT_TEST_DATA"])


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


def forget_programs():
    from evorl_ext.backend.compiling import jitted
    from evorl_ext.build.simulator import _from_a_library

    _from_a_library.cache_clear()
    jitted.cache_clear()
    _SIMULATORS.clear()


@pytest.fixture
def fresh_programs():
    """For a test that patches what runs are traced with. It gets no earlier run's programs, and leaves none."""
    forget_programs()
    yield
    forget_programs()


@pytest.fixture(scope="module")
def optimised():
    """Compiles as a user's program does, in this process and in those that it starts."""
    usual = compiler.get_compile_options

    def options(*args, env_options_overrides=None, **more):  # XLA reads its flags only once
        undone = {"xla_cpu_use_fusion_emitters": True} if _OLDER else {}
        return usual(*args, env_options_overrides=undone | (env_options_overrides or {}), **more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "get_compile_options", options)
        patch.setenv("XLA_FLAGS", _FLAGS.replace(_OLDER, ""))  # a worker inherits them too
        patch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
        jax.config.update("jax_disable_most_optimizations", False)
        jax.clear_caches()  # they do not go by this setting
        forget_programs()
        yield
        jax.config.update("jax_disable_most_optimizations", True)
        jax.clear_caches()
        forget_programs()
