// A profile's throughput at its target latency.
import {gap} from "./gaps.js";
import {seconds, significant} from "./words.js";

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
