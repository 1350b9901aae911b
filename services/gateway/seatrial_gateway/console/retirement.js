// What is shown of a model that is on notice of retirement.
import {badge} from "./widgets.js";
import {when} from "./words.js";

export const noticeBadge = ({notice}) => notice && badge("pending", "On notice");

export const noticeWords = ({notice}) =>
  `${notice.message} Unless that changes, it is retired at ${when(notice.retires_at)}, or after any import that is under way.`;
