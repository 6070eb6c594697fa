import pytest

from rackgym import UserError
from rackgym.agents import policy_name
from rackgym.agents.contender import resolve


def test_the_parts_of_a_name():
    assert policy_name.split_label("a+b=sjf(x=1)") == ("a+b", "sjf(x=1)")
    assert policy_name.split_label("sjf(x=1)") == ("", "sjf(x=1)")
    assert policy_name.split_add_on("f(x=1e+3)") == ("f(x=1e+3)", "")
    assert policy_name.split_settings("m.py:P(a=(1))") == ("m.py:P", "a=(1)")
    assert policy_name.split_file("C:\\m.py:P") == ("C:\\m.py", "P")
    assert [policy_name.literal(text) for text in ("true", "2", "{[]}")] == [True, 2, "{[]}"]


@pytest.mark.parametrize("text", ["(" * 100_000, "a" * 300, "fgd" + "+a" * 2000, "a=\0*"], ids=len)
def test_an_absurd_name_is_a_user_s_mistake(text):
    with pytest.raises(UserError):
        resolve("cluster-v0", text)
