"""What counts as a secret, and the spellings in which one is found."""

import json
from urllib.parse import quote, quote_plus

import pytest
from pydantic import BaseModel, SecretStr

from paperdesk.agent import LearningAgent
from paperdesk.learning.checkpoint import Checkpointer
from paperdesk.redaction import Redactor, redact
from paperdesk.secrets import declared_secrets, find_secrets, is_secret, with_secrets, without_secrets

SECRET = """key token url urls api_key apiKey APIKey API-KEY apikey api_keys fred_key tushare_token accessToken
    client_secret secret_id db_password passphrase smtp_pass credentials auth auth_header Authorization key_id key2"""
ORDINARY = """sort_key groupKey max_tokens monkey turnkey keys key_rate base_token cost_per_token low_pass author
    auth_timeout market_proxy signal seed window spin"""


def test_names():
    assert [name for name in SECRET.split() if not is_secret(name)] == []
    assert [name for name in ORDINARY.split() if is_secret(name)] == []


def test_masking_keeps_all_else_and_is_undone_by_the_present_settings():
    class Broker(BaseModel):
        login: SecretStr | None

    class Params(BaseModel):
        brokers: list[Broker]

    settings = {
        "brokers": [{"login": "me", "fee": 1}],
        "auth": {"user": ["a"]},
        "pin": 1234,
        "source": "https://host/data",
        "via": "me:pw@host:80",
        "token": "",
        "use_auth": True,
    }
    masked = without_secrets(settings, declared_secrets(Params))
    hidden = dict.fromkeys(("auth", "pin", "source", "via"), "***")
    assert masked == settings | hidden | {"brokers": [{"login": "***", "fee": 1}]}
    assert with_secrets(masked, settings) == settings


@pytest.mark.parametrize("spell", [str, quote, quote_plus, repr, json.dumps, lambda text: repr(text.encode())])
def test_a_secret_is_found_in_each_spelling(spell):
    secret = "hush \\ 'é'/\"+\n"
    assert Redactor(find_secrets({"token": secret})).text(spell(secret)).strip("b'\"") == "***"


def test_the_keys_in_a_url_are_found_alone_and_its_other_words_are_left():
    url = "https://trader:p%40ssword@vendor.example/bars/0123456789abcdef?symbol=600519&token=hush-hush"
    redactor = Redactor(find_secrets({"source": url, "pin": 765432}))
    assert redactor.text("p@ssword 0123456789abcdef hush-hush 765432") == "*** *** *** ***"
    assert redactor.text(words := "trader bars 600519 0.765432 17654321") == words
    assert redact("socks5://a:b@host:1 /v1?s=A&apiKey=x") == "socks5://***@host:1 /v1?s=A&apiKey=***"


def test_a_checkpoint_that_stored_a_key_resumes_with_another(tmp_path):
    class Params(LearningAgent.Params):
        api_key: str

    stored = Params(api_key="hush-one").model_dump()
    Checkpointer(tmp_path, {"params": stored, "adjustable": {}}, resume=False).save({})
    identity = {"params": Params(api_key="hush-two").model_dump(mode="json"), "adjustable": {}}
    assert Checkpointer(tmp_path, identity, resume=True).resumed
