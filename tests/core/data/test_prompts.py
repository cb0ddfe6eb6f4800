from helpers import make_tokenizer

from mansu_core.data.prompts import Codec, Prompt, plain_prompt


def test_questions_are_framed_and_statements_are_not():
    assert plain_prompt("Name the sound.").text == "Question: Name the sound.\nAnswer:"
    assert plain_prompt("what does a cow say").text.startswith("Question:")
    assert plain_prompt("A cow says").text == "A cow says"


def test_prompts_have_one_bos_and_no_date():
    tokenizer = make_tokenizer()
    tokenizer.chat_template += "{{ strftime_now('%Y') }}"
    codec = Codec(tokenizer)
    assert [codec.encode(Prompt("hi", chat)).count(0) for chat in (False, True)] == [1, 1]
    assert codec.render(Prompt("hi", chat=True)).endswith("2025")
