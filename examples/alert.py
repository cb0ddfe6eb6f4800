"""Posts to a webhook whenever a cell that passed last time no longer does: `python examples/alert.py URL`.

Run it once, with PREFECT_API_URL set. Running it again replaces the URL.
"""

import sys

from prefect.automations import Automation
from prefect.blocks.webhook import Webhook
from prefect.events.actions import CallWebhook
from prefect.events.schemas.automations import EventTrigger

NAME = "mansu-regression"

block = Webhook(url=sys.argv[1], headers={"Content-Type": "application/json"}).save(NAME, overwrite=True)
automation = Automation(
    name=NAME,
    trigger=EventTrigger(expect={"mansu.cell.regressed"}),
    actions=[CallWebhook(block_document_id=block, payload="{{ event.payload | tojson }}")],
)
try:
    Automation.read(name=NAME)
except ValueError:
    automation.create()
