"""The work of `verdict`: judging each account on its own record, on request and as the daemon runs."""
