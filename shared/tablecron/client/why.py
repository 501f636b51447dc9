"""Lets `why` take a run's id, which is all that the holder of a handle has."""

from dataclasses import replace
from datetime import datetime
from functools import partial

from tablecron.admin.why import Explanation, explain
from tablecron.client import run_view
from tablecron.client.connection import Connection
from tablecron.errors import NotFound
from tablecron.model.values import shown


async def ask_why(
    connection: Connection, tenant: str, id: str, at: str | datetime | None, *, name_others: bool
) -> Explanation:
    deployment = await connection.reading(tenant)
    ask = partial(
        explain, deployment, tenant, retention=connection.history_retention, name_others=name_others
    )
    try:
        return await ask(id, at)
    except NotFound:
        find = partial(run_view.find, deployment, tenant, id)
        if not (run_view.is_run_id(id) and (found := await deployment.retry(find))):
            raise
    explanation = await ask(found.run.id, found.run.scheduled_for)
    own = tuple(answer for answer in explanation.answers if answer.run_id == id)
    if at is not None or not own:
        raise NotFound(f"{shown(id)} is a run of {shown(found.run.id)}; ask about that, or use `runs get`")
    return replace(explanation, answers=own, cut_off=False, read_as=None)
