"""The daemon that paper-trades a desk's accounts, with its config, retraining, verification and queries."""
