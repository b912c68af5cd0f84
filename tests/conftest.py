from hypothesis import settings

from support.brokers import broker, deployment  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
