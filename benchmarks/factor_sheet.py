"""`factor --file` with Guotai Junan's 191 formulas on the whole A-share market: its time and its peak memory."""

from pathlib import Path

from .harness import PAPERDESK, finish, report, usage

SHARED = Path(__file__).parents[2] / "shared/data"


def main() -> None:
    if not SHARED.is_dir():
        print("The factor sheet is skipped, since the real market data is not beside this checkout.")
        return
    data = ["--data", str(SHARED / "cn-all"), "--market", "cn", "--to", "2016-12-31", "--benchmark", "CSI300"]
    seconds, peak = usage([*PAPERDESK, "factor", "--file", str(SHARED / "formulas/alpha191.txt"), *data, "--json"])
    report("A sheet of 191 formulas", "CPU time, 2006 to 2016", seconds, 180, at_most=True, unit=" s")
    report("Its peak memory", "with the panel of 4,002 stocks up to 2020", peak, 3_500, at_most=True, unit=" MB")


if __name__ == "__main__":
    main()
    finish()
