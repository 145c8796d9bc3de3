"""Launch templates and their versions."""

from dataclasses import dataclass, field

from spotkeeper.values import Json, Market
from spotkeeper_sandbox.cloud.agenda import Agenda, moment
from spotkeeper_sandbox.cloud.calls import AwsError
from spotkeeper_sandbox.cloud.listing import specified_tags, tag_list


@dataclass(frozen=True)
class Version:
    """What an instance is launched from. With no template id: a launch configuration, or bare parameters."""

    data: Json
    template_id: str = ""
    name: str = ""
    number: int = 0

    @property
    def market(self) -> Market:
        spot = self.data.get("InstanceMarketOptions", {}).get("MarketType") == "spot"
        return Market.SPOT if spot else Market.ON_DEMAND

    @property
    def tags(self) -> dict[str, str]:
        origin = {
            "aws:ec2launchtemplate:id": self.template_id,
            "aws:ec2launchtemplate:version": str(self.number),
        }
        return specified_tags(self.data, "instance") | (origin if self.template_id else {})

    @property
    def specification(self) -> Json:
        return {
            "LaunchTemplateId": self.template_id,
            "LaunchTemplateName": self.name,
            "Version": str(self.number),
        }


@dataclass
class Template:
    id: str
    name: str
    created: float
    tags: dict[str, str]
    versions: list[Version] = field(default_factory=list)
    default: int = 1

    def add(self, data: Json) -> Version:
        self.versions.append(Version(data, self.id, self.name, len(self.versions) + 1))
        return self.versions[-1]

    def version(self, label: str) -> Version:
        number = {"$Default": self.default, "$Latest": len(self.versions)}.get(label)
        number = number or (int(label) if label.isdecimal() else 0)
        if not 1 <= number <= len(self.versions):
            message = f"Could not find launch template version {label} for template {self.id}."
            raise AwsError("InvalidLaunchTemplateId.VersionNotFound", message)
        return self.versions[number - 1]

    def describe(self) -> Json:
        numbers = {"DefaultVersionNumber": self.default, "LatestVersionNumber": len(self.versions)}
        return {**self._names(), **numbers, "Tags": tag_list(self.tags)}

    def describe_version(self, version: Version) -> Json:
        own = {"VersionNumber": version.number, "DefaultVersion": version.number == self.default}
        return {**self._names(), **own, "LaunchTemplateData": version.data}

    def _names(self) -> Json:
        return {
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "CreateTime": moment(self.created),
        }


class Templates:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self.all: dict[str, Template] = {}

    def create(self, name: str, data: Json, tags: dict[str, str]) -> Template:
        if any(each.name == name for each in self.all.values()):
            raise AwsError(
                "InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use."
            )
        template = Template(self._agenda.new_id("lt"), name, self._agenda.now, tags)
        template.add(data)
        self.all[template.id] = template
        return template

    def find(self, spec: Json) -> Template:
        template_id, name = spec.get("LaunchTemplateId"), spec.get("LaunchTemplateName")
        if template_id and name:
            message = "Either provide launch template ID or launch template name, not both."
            raise AwsError("InvalidParameterCombination", message)
        if not template_id and not name:
            raise AwsError("MissingParameter", "The request must contain a launch template ID or name")
        for template in self.all.values():
            if template.id == template_id or template.name == name:
                return template
        code = (
            "InvalidLaunchTemplateId.NotFound"
            if template_id
            else "InvalidLaunchTemplateName.NotFoundException"
        )
        raise AwsError(code, f"The specified launch template, {template_id or name}, does not exist.")

    def resolve(self, spec: Json) -> Version:
        return self.find(spec).version(spec.get("Version", "$Default"))
