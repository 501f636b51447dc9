"""Moves a tenant to another account while it runs. `steps.py` tells the story."""

from tablecron.admin.moving.steps import USUAL_WAIT, move_tenant

__all__ = ["USUAL_WAIT", "move_tenant"]
