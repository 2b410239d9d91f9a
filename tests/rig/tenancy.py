"""Tenants of a test's own, with their rates, quotas and usage."""

from rig.probes import metrics
from rig.service import serial


def new_tenant(service, *namespaces, clusters=None):
    tenant = f"tenant-{next(serial)}"
    service.admin("PUT", f"tenants/{tenant}", {"allowedClusters": clusters or service.admin("GET", "clusters")})
    for namespace in namespaces:
        service.admin("PUT", f"namespaces/{tenant}/{namespace}")
    return tenant


def quota_path(tenant):
    return f"../geminga/v1/tenants/{tenant}/quota"


def usage_path(tenant, query=""):
    return f"../geminga/v1/tenants/{tenant}/usage?{query}"


def publish_rate(messages=-1, size=-1):
    return {"publishThrottlingRateInMsg": messages, "publishThrottlingRateInByte": size}


def dispatch_rate(messages=-1, size=-1, seconds=1):
    return {
        "dispatchThrottlingRateInMsg": messages,
        "dispatchThrottlingRateInByte": size,
        "ratePeriodInSecond": seconds,
    }


def throttled(http_url, rate):
    return metrics(http_url)[f'geminga_broker_throttled_total{{rate="{rate}"}}']


def throttled_bytes(http_url):
    return metrics(http_url)["geminga_broker_throttled_bytes"]
