"""Kubeconfigs: the operator's own, which is trusted, and those from Secrets, which are not."""

import os
import ssl
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, ValidationError

from clusters.errors import ClusterError
from clusters.kube import Kube
from machines.values import problems

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def from_file(path: str | None = None, context: str | None = None) -> Kube:
    """The named file, else KUBECONFIG, the pod's ServiceAccount, then the usual file."""
    configuration, source = Configuration(), _source(path, context)
    try:
        if source:
            _loader(source, context).load_and_set(configuration)
        else:
            config.load_incluster_config(configuration)
    except yaml.YAMLError:  # its text quotes the file
        raise ClusterError(f"kubeconfig {source} is not valid YAML; name another with --kubeconfig") from None
    except (config.ConfigException, OSError, ValueError, TypeError, AttributeError) as error:
        found = not source or any(Path(part).expanduser().exists() for part in source.split(os.pathsep))
        cause = error if found else "there is no such file"
        raise ClusterError(
            f"cannot use kubeconfig {source or 'of this pod'}: {cause}; name another with --kubeconfig"
        ) from None
    return Kube(configuration)


def default_namespace(path: str | None = None, context: str | None = None) -> str:
    """The namespace that kubectl would use. Call it after `from_file` has accepted the same arguments."""
    if not (source := _source(path, context)):
        return _POD_NAMESPACE.read_text().strip()
    return str(_loader(source, context).current_context["context"].get("namespace") or "default")


def _loader(source: str, context: str | None) -> KubeConfigLoader:
    files = KubeConfigMerger(source)
    # Of several files kubectl takes the first that names a current context. The library would take the last.
    named = (file.get("current-context") for file in files.config_files.values())
    return KubeConfigLoader(files.config, context or next(filter(None, named), None), config_base_path=None)


def _source(path: str | None, context: str | None) -> str | None:
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not context
    return path or os.environ.get("KUBECONFIG") or (None if in_cluster else "~/.kube/config")


class _Inline(BaseModel):
    """Anything not listed is refused: exec and auth-provider run programs, and the file fields read local files."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), extra="forbid")
    extensions: Any = None


class _Server(_Inline):
    server: Annotated[str, Field(pattern=r"^https://[^@\s?#]+$")]
    certificate_authority_data: Base64Bytes | None = None
    tls_server_name: str | None = None
    disable_compression: bool = False
    insecure_skip_tls_verify: Literal[False] = False


class _User(_Inline):
    client_certificate_data: Base64Bytes | None = None
    client_key_data: Base64Bytes | None = None
    token: Annotated[str, Field(pattern=r"^[!-~]*\s*$")] | None = None


def from_secret(text: bytes) -> Kube:
    """A client from a kubeconfig that may hold inline credentials only."""
    try:
        document = yaml.safe_load(text)
        context = _named(document, "context", document["current-context"])
        server = _Server.model_validate(_named(document, "cluster", context["cluster"]))
        user = _User.model_validate(_named(document, "user", context["user"]))
        tls = _tls(server, user)
    except ValidationError as error:
        raise ClusterError(f"only inline credentials and https are allowed: {problems(error)}") from None
    except (ssl.SSLError, ValueError):
        raise ClusterError("its certificates cannot be read") from None
    except (yaml.YAMLError, LookupError, TypeError, RecursionError):
        raise ClusterError("it is not a kubeconfig whose current context names a cluster and a user") from None
    configuration = Configuration(host=server.server)
    configuration.tls_server_name = server.tls_server_name
    if user.token:
        configuration.api_key["BearerToken"] = f"Bearer {user.token.strip()}"
    return Kube(configuration, tls)


def _named(document: Any, kind: str, name: str) -> Any:
    return {entry["name"]: entry[kind] for entry in document[f"{kind}s"]}[name]


def _tls(server: _Server, user: _User) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if server.certificate_authority_data:
        context.load_verify_locations(cadata=server.certificate_authority_data.decode())
    else:
        context.load_default_certs()
    if user.client_certificate_data:
        # OpenSSL reads keys from files only. This one is gone before the first request.
        with tempfile.NamedTemporaryFile() as chain:
            chain.write(user.client_certificate_data + b"\n" + (user.client_key_data or b""))
            chain.flush()
            context.load_cert_chain(chain.name, password="")
    return context
