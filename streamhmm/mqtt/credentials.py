"""The password and the TLS files that a `[broker]` table names."""

import ssl
from pathlib import Path
from typing import NoReturn

from streamhmm.config.broker import BrokerConfig
from streamhmm.errors import InputError
from streamhmm.schema import located, read_text

_LONGEST_PASSWORD = 65535


def check_credentials(config: BrokerConfig) -> None:
    """Raise InputError now for any file that a connection would fail to use."""
    read_password(config)
    tls_context(config)


def read_password(config: BrokerConfig) -> str | None:
    if config.password_file:
        with located("broker.password_file"):
            password = read_text(config.password_file).rstrip("\n")
            if not password or "\n" in password:
                raise InputError(f"{config.password_file}: must hold the password on one line")
    elif config.password is None:
        return None
    else:
        password = config.password.get_secret_value()
    try:
        size = len(password.encode())
    except UnicodeEncodeError:  # the environment can hold any bytes
        raise InputError("broker.password: is not UTF-8 text") from None
    if size > _LONGEST_PASSWORD:
        raise InputError(f"broker: the password is longer than {_LONGEST_PASSWORD} bytes")
    return password


def tls_context(config: BrokerConfig) -> ssl.SSLContext | None:
    """Verifies the broker against `ca_file`, or else against the system's authorities."""
    if not config.tls:
        return None
    for key in ("ca_file", "cert_file", "key_file"):
        _check_readable(key, getattr(config, key))
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
    except ssl.SSLError:
        raise InputError(f"broker.ca_file: {config.ca_file}: holds no PEM certificate") from None
    # Python 3.13 would otherwise refuse the private CAs that Mosquitto's manual teaches to make.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if config.cert_file:
        key_file = config.key_file or config.cert_file

        def refuse_passphrase() -> NoReturn:
            raise InputError(f"broker.key_file: {key_file}: is encrypted; remove its passphrase")

        try:
            context.load_cert_chain(config.cert_file, key_file, refuse_passphrase)
        except ssl.SSLError:
            raise InputError(
                f"broker.cert_file: {config.cert_file}: is not a PEM certificate "
                f"whose key is in {key_file}"
            ) from None
    return context


def _check_readable(key: str, path: Path | None) -> None:
    try:
        if path:
            path.open("rb").close()
    except OSError as error:
        raise InputError(f"broker.{key}: {path}: {error.strerror}") from None
