"""`python -m nearkin`."""

from nearkin.cli.main import run_script

run_script()
