"""The operator's settings. They, and not policies, say which providers may be called and from where."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from machines.policy import Action, PolicySpec
from machines.values import Duration, Model, Name


class Webhook(Model):
    url: Annotated[
        str, Field(pattern=r"^https?://(\[[0-9a-fA-F:]+\]|[-A-Za-z0-9.]+)(:[0-9]{1,5})?(/[!-~]*)?$", repr=False)
    ]
    key_file: Path
    namespaces: list[Name]
    """The namespaces whose policies may call it."""
    timeout: Duration = "10s"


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
