"""What a connection raises."""

import ssl

_NOT_YET_VALID = 9  # OpenSSL's code


class LinkError(Exception):
    """A connection could not be made, or is lost.

    `refused`: a login, certificate or subscription was rejected, so trying again will not help
    until someone changes a setting.
    """

    def __init__(self, cause: str, *, refused: bool = False) -> None:
        super().__init__(cause)
        self.refused = refused


class AnswerLost(LinkError):
    """The broker is well, but an answer will not come on this connection. Make another at once."""


def from_socket_error(error: OSError) -> LinkError:
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"the broker's certificate is not trusted: {error.verify_message.rstrip('.')}"
        if error.verify_code == _NOT_YET_VALID:  # as after a power cut, until the clock is set
            return LinkError(f"{cause}; check this machine's clock")
        return LinkError(f"{cause}; check the host in url, and ca_file", refused=True)
    if isinstance(error, ssl.SSLError):
        reason = (getattr(error, "reason", None) or str(error)).lower().replace("_", " ")
        if "alert" in reason:
            cause = f"the broker refused TLS ({reason}); check cert_file and key_file"
            return LinkError(cause, refused=True)
        return LinkError(f"TLS failed ({reason}); check that the port in url speaks TLS")
    if isinstance(error, TimeoutError):
        return LinkError("the broker did not answer in time")
    return LinkError(error.strerror or str(error))
