"""The operator's settings. They, and not policies, say which providers may be called and from where."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from machines.policy import Action, PolicySpec
from machines.values import Duration, Model, Name, seconds

LONGEST_CALL_S = 60


class Webhook(Model):
    url: Annotated[
        str, Field(pattern=r"^https?://(\[[0-9a-fA-F:]+\]|[-A-Za-z0-9.]+)(:[0-9]{1,5})?(/[!-~]*)?$", repr=False)
    ]
    key_file: Path
    namespaces: list[Name]
    """The namespaces whose policies may call it."""
    timeout: Duration = "10s"

    @field_validator("url")
    @classmethod
    def _can_be_called(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.port != 0 and (parts.hostname or "").encode("idna")
        except ValueError:  # its text would repeat a part of the URL
            usable = False
        if not usable:
            raise ValueError("its host or its port is not valid")
        return url

    @field_validator("timeout")
    @classmethod
    def _frees_the_worker(cls, timeout: str) -> str:
        if not 0 < seconds(timeout) <= LONGEST_CALL_S:
            raise ValueError(f"must be more than 0s and at most {LONGEST_CALL_S}s; slow work can answer 409 meanwhile")
        return timeout


class Settings(Model):
    webhooks: dict[Name, Webhook] = {}
    template_kinds: list[Annotated[str, Field(pattern=r"^[A-Z][A-Za-z0-9]*Template\.[a-z0-9][-a-z0-9.]*$")]] = []
    """Each as Kind.group."""
    history_retention: Duration = "720h"

    def refusal(self, action: Action, namespace: str) -> str:
        """Why a policy in that namespace may not use the action; empty if it may."""
        if action.webhook:
            if not (webhook := self.webhooks.get(action.webhook)):
                return f"nodemend's settings have no webhook {action.webhook}"
            if namespace not in webhook.namespaces:
                return f"nodemend's settings do not allow webhook {action.webhook} in namespace {namespace}"
        if template := action.template_ref:
            kind = f"{template.kind}.{template.api_version.split('/')[0]}"
            if kind not in self.template_kinds:
                return f"{kind} is not among the templateKinds of nodemend's settings"
        return ""

    def problem(self, spec: PolicySpec, namespace: str, home: str) -> str:
        """Why a well-formed policy is invalid in this installation, whose own namespace is `home`."""
        if not spec.cluster(namespace).secret and namespace != home:
            return f"a policy for the cluster that nodemend runs in counts only in namespace {home}"
        # A policy that only records may name providers that are not set up yet.
        return next(filter(None, (self.refusal(action, namespace) for action in spec.ladder if spec.acts)), "")
