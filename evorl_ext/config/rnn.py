"""The evolved agent's settings."""

from typing import Literal

from pydantic import Field, PositiveInt

from evorl_ext.schema import Section


class RNNConfig(Section):
    name: Literal["rnn"] = "rnn"
    network: Literal["rnn", "gru", "mlp"] = Field(
        "rnn", description="A tanh RNN, a GRU, or the feed-forward layer that is the RNN without its recurrence."
    )
    hidden_size: PositiveInt = Field(50, description="Hidden units.")
