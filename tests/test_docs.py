import re

import pytest
from helpers import ROOT

from mansu.jobs.revoke.config import RevokeConfig
from mansu.jobs.unlearn.config import UnlearnConfig
from mansu.loading import keys_of


@pytest.mark.parametrize(("config", "name"), [(UnlearnConfig, "configuration"), (RevokeConfig, "revoke")])
def test_every_config_key_is_documented(config, name):
    page = (ROOT / "docs" / f"{name}.md").read_text()
    keys = [re.sub(r"^train\.(skill|memory|safety)\.", "", key) for key in keys_of(config)]
    assert [key for key in keys if f"`{key}`" not in page] == []
