// The services word their errors for the API and the command line. This says them in the console's words.
import {FIELDS} from "./words.js";

// Advice that the console can follow in its own way. Any other is shown as it is, since it may be all there is to go on.
const PHRASES = [
  [/Move the alias on, or ask with force\./g, "Point the alias at another model first."],
  [/has moved since, and is at revision \d+\./g, "has changed since you looked, so your move was not made."],
  [/Run `seatrial backtest (\S+) --on (\S+)`/g, "Backtest $2 on the requests of $1"],
  [/only if `fallbacks` lists its id/g, "only if its id is listed under “Fallbacks”"],
  [/an admin can add --force/g, "an admin can tick “Even if a suite or a backtest would refuse it” on the form"],
  [/\b(r)un `seatrial rerun (\S+) ([\w-]+)`/gi, "$1un the stage “$3” again on the page of $2"],
  [/: seatrial rerun \S+ ([\w-]+)/g, ", run the stage “$1” again."],
  [/See `seatrial compare (\S+) (\S+)`/g, "Look at $1 and $2 on the Compare page"],
  [/ in `seatrial status \S+`/g, " under Evaluations"],
  [/on what `seatrial policy show` prints/g, "after reloading the page"],
  [/See `seatrial (status|aliases|keys)( list)?`/g, (_, list) => `See the list of ${list === "status" ? "submissions" : list}`],
  [/`seatrial backtests` lists them/g, "See the list of backtests"],
  [/, with `seatrial record [^`]+`/g, " on the alias's page, under “Readers”"],
  [/See \/openapi\.json/g, "Check the address"],
  [/ (For `seatrial serve`|Under `seatrial up`), .*/g, ""],
  [/Store it with `seatrial secret set \S+`/g, "Ask an operator to store it"],
  [/Run `seatrial doctor`, or see/g, "Ask an operator to check the cluster and"],
  [/Ask an operator to see `seatrial [^`]+`/g, "Ask an operator to look into it"],
  [/in hf_auth_token over HTTP or as a secret named in hf_token_secret/g, "under “Hub token”"],
  [/the (folder|prefix) is outside SEATRIAL_MODEL_\w+/g, "the operator does not allow models from there"],
  [/(String )?should match pattern '.*?'(?=;|$)/g, "is not in a form that is allowed"],
];
const FIELD_NAME = /(?<![\w{/.-])`?([a-z]+(?:_[a-z]+)+)`?(?![\w}/-])/g;

export function reworded(text) {
  const rephrased = PHRASES.reduce((said, [phrase, words]) => said.replace(phrase, words), text);
  return rephrased.replace(FIELD_NAME, (found, name) => (FIELDS[name] ? `“${FIELDS[name]}”` : found));
}
