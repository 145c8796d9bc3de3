"""Where machines come from: the calls to EC2 and Auto Scaling, and what each kind of group allows."""

from spotkeeper.aws.session import Aws
from spotkeeper.capacity.model.groups import Group
from spotkeeper.capacity.providers.autoscaling import Provider
from spotkeeper.capacity.providers.eks import NodeGroupProvider


def provider_of(aws: Aws, group: Group) -> Provider:
    return (NodeGroupProvider if group.eks_managed else Provider)(aws, group)
