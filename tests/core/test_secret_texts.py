"""The redactor hides credentials, and leaves our own messages as they are."""

import pytest

from gpufleet.core.secret_texts import Secrets, quotable, redacted


@pytest.mark.parametrize("password", ["a", "a/b", "a@b", "a@b/c", "a?b", "a/b?c", "1/2", "a#b"])
@pytest.mark.parametrize("query", ["", "?token=a", "?mail=a@b&sig=c"])
def test_an_address_loses_its_login_and_its_query(password, query):
    text = redacted(f"See https://me:{password}@host.test/a.tgz{query} now.")
    assert text == "See https://host.test/a.tgz now."


@pytest.mark.parametrize(
    "text",
    [
        f"oci://mirror.test:5000/gpu-operator@sha256:{'0a' * 32}",
        "vgpu_license.client_token: Give it.",
        "Run: kubectl delete secret a --context=oidc:me@prod",
        "The taint shard-key=ml:NoSchedule is not tolerated. Did you mean ml?",
    ],
)
def test_our_own_words_stay(text):
    assert Secrets().hidden_in(text) == text


def test_a_known_secret_is_hidden_when_it_is_quoted_or_only_its_password_is():
    secrets = Secrets(["hunter2\n\\x", "http://me:swordfish@proxy"])
    assert secrets.hidden_in(repr("hunter2\n\\x") + " swordfish") == "'[secret]' [secret]"


def test_other_peoples_words_lose_more():
    assert (
        quotable("password: a, me:b@proxy api-key=c") == "password: [secret] proxy api-key=[secret]"
    )
