"""`python -m evorl_ext` is the `evorl-ext` command."""

from evorl_ext.cli.main import main

main()
