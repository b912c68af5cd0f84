"""The audience ranker: each user's expected clicks in each ad set, learned from earlier periods of the same log."""
