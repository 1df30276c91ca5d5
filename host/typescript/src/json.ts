/** JSON in which no number is rounded. */

import { isInteger, isSafeNumber, LosslessNumber, parse, stringify } from "lossless-json";

/** What a `number` cannot hold exactly becomes a `bigint` or a `LosslessNumber`. */
export function read(text: string): unknown {
  return parse(text, null, (digits) => {
    if (isInteger(digits)) return Number.isSafeInteger(Number(digits)) ? Number(digits) : BigInt(digits);
    return isSafeNumber(digits) ? Number(digits) : new LosslessNumber(digits);
  });
}

export function write(value: unknown): string | undefined {
  return stringify(value, (key, member) => {
    if (typeof member === "number" && !(Math.abs(member) <= Number.MAX_SAFE_INTEGER)) {
      throw new TypeError(`\`${key}\` is not finite, or may already be rounded; pass a bigint or a string`);
    }
    return member;
  });
}

/** Nothing, for a result that is circular or is no JSON for another reason. */
export function writeResult(result: unknown): string | undefined {
  try {
    return stringify(result);
  } catch {
    return undefined;
  }
}
