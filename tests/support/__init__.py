import pytest

pytest.register_assert_rewrite("tests.support.cluster", "tests.support.cli", "tests.support.incidents")
