import gc
import os

import pytest
from helpers import TINY, built, call

from evorl_ext.cli.main import use_compile_cache
from evorl_ext.cli.training import CommandReporter
from evorl_ext.reporter import Reporter
from evorl_ext.runs.compiler import Compiler


@pytest.mark.parametrize(
    ("settings", "folder"),
    [({}, "{}/evorl-ext"), ({"JAX_ENABLE_COMPILATION_CACHE": "false"}, ""), ({"JAX_COMPILATION_CACHE_DIR": "a"}, "a")],
)
def test_the_cache_is_in_the_users_folder_unless_moved_or_turned_off(settings, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path), **settings})
    use_compile_cache()
    assert os.environ.get("JAX_COMPILATION_CACHE_DIR", "") == folder.format(tmp_path)
    assert (tmp_path / "evorl-ext").exists() == (not settings)


@pytest.mark.parametrize(
    ("run", "values"),
    [
        (["pbt-sac-pendulum", *TINY], ["agent.tau=0.02", "pbt.space.log_alpha.low=-3", "pbt.fraction=0.4"]),
        (["ga-rnn-cartpole"], ["evolution.mutation_std=0.1"]),
    ],
)
def test_a_new_seed_or_value_is_the_same_program(run, values):
    def programs(*changes):
        experiment, compiler = built(run[0], [*run[1:], *changes]), Compiler(Reporter())
        workflow, inputs = experiment.workflow, experiment.inputs_for(experiment.config, None)
        start = workflow.start(experiment.config.seed, inputs, plays=False)
        stages = workflow.stages(compiler.trace(start).out_info._replace(inputs=inputs), 1)
        return [compiler.trace(stage).lower().as_text() for stage in (start, *stages)]

    same = programs() == programs("seed=7", *values)
    assert same


def test_garbage_is_collected_as_usual_once_the_rounds_begin():
    usual = gc.get_threshold()
    with CommandReporter(Reporter()) as reporter:
        assert gc.get_threshold() != usual
        reporter.begin(1, 0, 0.0)
        assert gc.get_threshold() == usual


def test_a_command_that_fails_early_leaves_garbage_collection_as_it_was(tmp_path, capsys):
    usual = gc.get_threshold()
    assert call(capsys, "train", "pbt-rebrac-pendulum", f"data.path={tmp_path}/none.h5", "--out", tmp_path)[0] == 2
    assert gc.get_threshold() == usual
