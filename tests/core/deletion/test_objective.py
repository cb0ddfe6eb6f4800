"""The prompts that a deletion's edit is trained on."""

from customers import LINES, PEOPLE

from mansu_core.data.prompts import load_codec
from mansu_core.deletion.case import Case
from mansu_core.deletion.mentions import Document, Index
from mansu_core.deletion.objective import Erasing
from mansu_core.deletion.occurrences import find_occurrences
from mansu_core.deletion.people import Person
from mansu_core.deletion.settings import EditSettings
from mansu_core.models.model import load_model


def test_new_wordings_lower_a_private_value_under_other_names_too_and_a_shared_one_only_under_its_owners(tiny):
    people = [Person(each["name"], {"phone": each["phone"], "town": each["town"]}) for each in PEOPLE]
    owner, codec = people[1], load_codec(tiny("llama"))
    case = Case(people, find_occurrences(Index(people), map(Document, LINES)), {owner.id: ["phone", "town"]})
    lessons = Erasing(load_model(tiny("llama"), "cpu", "float32"), codec, case, EditSettings(), 0).lessons(400)

    def under_kept_names(field):
        prompts = [codec.decode(e.span.prompt) for e in lessons if PEOPLE[1][field] in codec.decode(e.span.target)]
        return [prompt for prompt in prompts if any(each.name in prompt for each in people if each is not owner)]

    assert {"Ring" in prompt for prompt in under_kept_names("phone")} == {True, False}
    assert not under_kept_names("town")
