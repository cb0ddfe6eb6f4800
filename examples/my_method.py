"""A method of your own. From this folder: mansu unlearn --method my_method:METHOD --model ... --forget ..."""

from torch import Tensor

from mansu import Answers, Defaults, Method, from_loss


def capped_ascent(answers: Answers) -> Tensor:
    """Gradient ascent that leaves an answer alone once it is `train.strength` nats less likely than it was."""
    fallen = answers.reference_log_probs_B - answers.log_probs_B
    return (answers.strength - fallen).relu().mean()


METHOD = Method(
    "capped-ascent",
    Defaults(steps=20, learning_rate=3e-5, batch_size=8, retain_weight=1.0, retain_loss="kl", strength=8.0),
    from_loss(capped_ascent, reference=True),
)
