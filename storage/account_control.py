"""The writes by which a user controls an account. Each needs a reader that was opened with `writes=True`."""

from .model_history import archive_shadows
from .reader import Reader
from .tables import Account, Command


def add_command(reader: Reader, account: Account, action: str) -> None:
    """Record a pause, resume or flatten, for the daemon to apply before the account's next step."""
    reader.session.add(Command(account_id=account.id, action=action, given_at=reader.now()))


def archive_account(reader: Reader, account: Account, rename: bool) -> None:
    """Archive an account and its shadow accounts. With `rename`, its name becomes free for a new account."""
    archive_shadows(reader.session, account, reader.now())
    if rename:
        account.archive_and_rename(reader.now())
    else:
        account.archived_at = account.archived_at or reader.now()
