"""A folder for each job, with its config, inputs and flow, and beside them what every job does around its steps."""

from mansu.jobs.audit.spec import AUDIT
from mansu.jobs.forget.spec import FORGET, VERIFY
from mansu.jobs.revoke.spec import REVOKE
from mansu.jobs.unlearn.spec import UNLEARN

JOBS = {spec.name: spec for spec in (UNLEARN, AUDIT, REVOKE, FORGET, VERIFY)}
