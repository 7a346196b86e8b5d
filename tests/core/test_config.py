import pytest

from millpond.core.config import load
from millpond.core.errors import ConfigError


def written(folder, text):
    path = folder / "plant.toml"
    path.write_text(text)
    return path


@pytest.mark.parametrize("text", ["", '[lake]\npath = "lake"'])
def test_paths_are_relative_to_the_file(tmp_path, text):
    assert load(written(tmp_path, text)).lake.path == str(tmp_path / "lake")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[lake]\ntimzone = "UTC"', "lake.timzone: unknown key. Did you mean 'timezone'?"),
        ("[lak]", "lak: unknown key. Did you mean 'lake'?"),
        ('[lake]\ntimezone = "Berlin"', "lake.timezone: use an IANA zone name"),
        ('[lake]\npath = "ftp://host/lake"', "lake.path: give a folder"),
        ('[[opcua]]\nasset = "a"\nbrowse = ["*"]', "opcua[1].url: this key is needed"),
        ('[opcua]\nasset = "a"', "[[opcua]]"),
        ("[lake", "line 1|end of document"),
        ('[lake.s3]\nsecret_key = "${NOT_SET_ANYWHERE}"', "variable NOT_SET_ANYWHERE"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, words):
    with pytest.raises(ConfigError) as raised:
        load(written(tmp_path, text))
    assert "plant.toml" in str(raised.value)
    assert any(either in str(raised.value) for either in words.split("|"))


def test_a_secret_comes_from_the_environment_and_is_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", 'hun"ter2')
    config = load(written(tmp_path, '[lake.s3]\naccess_key = "a"\nsecret_key = "${KEY}"'))
    assert config.lake.s3.secret_key.get_secret_value() == 'hun"ter2'
    assert "ter2" not in repr(config)
    with pytest.raises(ConfigError) as raised:
        load(written(tmp_path, '[lake.s3]\nsecret_key = "${KEY}"\nsecret = "${KEY}"'))
    assert "ter2" not in str(raised.value)
