"""These definitions are in `settings`."""

from .settings import HIDDEN, Redactor, is_secret, with_secrets, without_secrets  # noqa: F401
