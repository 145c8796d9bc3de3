"""Takes a node out of Route 53: deletes the records whose set identifier is its instance id."""

import os

import boto3

route53 = boto3.client("route53")


def handler(event, context):
    # An EventBridge event wraps the node in `detail`. As the pre-drain function, it gets the node itself.
    instance_id = event.get("detail", event)["instance_id"]
    zone = os.environ["HOSTED_ZONE_ID"]
    pages = route53.get_paginator("list_resource_record_sets").paginate(HostedZoneId=zone)
    changes = [
        {"Action": "DELETE", "ResourceRecordSet": record}
        for record in pages.search("ResourceRecordSets")
        if record.get("SetIdentifier") == instance_id
    ]
    if changes:  # an event may come twice, and then finds nothing left
        route53.change_resource_record_sets(HostedZoneId=zone, ChangeBatch={"Changes": changes})
    return {"deleted": len(changes)}
