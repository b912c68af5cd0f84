from support.synthetic_feedback import synthetic_replay  # noqa: F401
