// Says why a figure is empty.
import {h} from "./dom.js";

export const gap = (words) => h("span.gap", words);

// Why a stage has no result. `outcome` is how it ended, if it has.
export function whyNoResult({kind, status}, outcome) {
  if (kind === "blend") return gap("Not measured for a blend");
  if (outcome === "failed") return gap("The measurement failed");
  if (outcome) return gap("Not measured");
  return gap(["pending", "deployed"].includes(status) ? "Being measured" : "Left service unmeasured");
}

export const whyNoCost = (profile) =>
  gap(profile.price_per_hour == null ? "No price is set" : "It misses the target latency");
