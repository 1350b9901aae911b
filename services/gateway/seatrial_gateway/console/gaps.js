// Says why a figure is empty.
import {h} from "./dom.js";
import {seconds, significant} from "./words.js";

export const gap = (words) => h("span.gap", words);

// Why a stage has no result. `outcome` is how it ended, if it has.
export function whyNoResult({kind, status}, outcome) {
  if (kind === "blend") return gap("Not measured for a blend");
  if (outcome === "failed") return gap("The measurement failed");
  if (outcome) return gap("Not measured");
  return gap(["pending", "deployed"].includes(status) ? "Being measured" : "Left service unmeasured");
}

// A profile that names no target has Chaiverse's.
const USUAL_TARGET = 3.7;
export const targetOf = (profile) => profile.target_latency ?? USUAL_TARGET;
const exactThroughput = (profile) => profile.throughput_at_target ?? (targetOf(profile) === USUAL_TARGET ? profile.throughput_3p7s : null);

// The requests a second at the target latency. If the model never got that slow, it is the most that was measured.
export function throughputAtTarget(profile) {
  const isFastEnough = (step) => step.latency_mean <= targetOf(profile) && !step.errors;
  const fastEnough = profile.latencies.filter(isFastEnough).map((step) => step.throughput);
  return exactThroughput(profile) ?? (fastEnough.length ? Math.max(...fastEnough) : null);
}

export function throughputWords(profile) {
  const value = throughputAtTarget(profile);
  if (value == null) return gap(`No load was served within ${seconds(targetOf(profile))}`);
  return exactThroughput(profile) == null ? `at least ${significant(value)}` : significant(value);
}

export const whyNoCost = (profile) =>
  gap(profile.price_per_hour == null ? "No price is set" : "It misses the target latency");
