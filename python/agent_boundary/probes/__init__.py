"""Adapters for `harness verify`: `harness verify -- python -m agent_boundary.probes NAME [--wrapped]`.

That command is the API, and the modules in here are not.
"""
