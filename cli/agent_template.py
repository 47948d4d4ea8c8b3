"""`new agent`: a file to start from."""

import re
from keyword import iskeyword
from pathlib import Path

from paperdesk.errors import InputError

_TEMPLATE = '''\
from paperdesk import AccountView, Agent, Decision, MarketView, Wait, Weights
from pydantic import PositiveInt


class NAME(Agent):
    """Hold the symbols that have risen most."""

    class Params(Agent.Params):  # change them with --set, or in an account's `params`
        window: PositiveInt = 20
        top: PositiveInt = 3
        every: PositiveInt = 5  # bars between rebalances

    @property
    def history(self) -> int:
        return self.params.window + 1  # all the bars that it sees, the newest included

    def decide(self, market: MarketView, account: AccountView) -> Decision:
        # Called at each close. What it must remember until the next one goes in self.state.
        if account.age % self.params.every:
            return Wait("it is not yet time to rebalance")
        close = market.last_close  # bars by symbols, oldest first
        gain = close[-1] / close[0] - 1
        best = market.largest(gain, self.params.top)
        return Weights.equal(best, "hold the strongest", because={"gain": gain})
'''


def write_first_agent(name: str, folder: Path) -> str:
    """Returns what to call the agent: `file.py:Class`."""
    words = re.split("[-_]", name.removesuffix(".py"))
    class_name = "".join(word[:1].upper() + word[1:] for word in words)
    if not re.fullmatch(r"[^\W\d_]\w{0,63}", class_name) or not class_name.isidentifier():
        raise InputError(f"{name!r} cannot name a class. Begin with a letter, and go on with letters, digits, - or _.")
    if iskeyword(class_name) or class_name in re.findall(r"\w+", _TEMPLATE.partition("class")[0]):
        class_name = f"My{class_name}"
    path = folder / f"{'_'.join(words).lower()}.py"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEMPLATE.replace("NAME", class_name))
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name, or move it away.") from None
    return f"{path}:{class_name}"
