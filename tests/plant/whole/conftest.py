import pytest

pytest.register_assert_rewrite("plant.whole")
