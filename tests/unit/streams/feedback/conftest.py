from support.feedback import create_harness

__all__ = ["create_harness"]
