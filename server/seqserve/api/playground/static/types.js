// The server's replies, as far as the page reads them, and the page's own records.

/** @typedef {{ field: string, start: number, end: number }} Span */
/** @typedef {Span & { text: string }} Stretch */
/** @typedef {Stretch & { id: string?, title: string?, types: string[], probability: number, catalog?: string }} Entity */
/** @typedef {{ field?: string, characters?: number, limit?: number }} Detail */
/** @typedef {{ error: string, code: string, details?: Detail[], request_id?: string }} Refusal */
/** @typedef {{ instances: Record<string, unknown>[], parameters?: Record<string, unknown> }} Body */
/** @typedef {{ texts: Record<string, string>, parameters: Record<string, unknown> }} Asked */

/**
 * @typedef {object} Candidate
 * @property {string} answer
 * @property {string} finish_reason
 * @property {number} logprob
 * @property {{ is_correct?: number }} score
 * @property {number} [probability]
 * @property {{ text: string, logprob: number }[]} [tokens]
 */

/**
 * @typedef {Candidate & {
 *   entities: Entity[],
 *   usage: { input_tokens: number, output_tokens: number },
 *   candidates?: Candidate[],
 *   warnings?: { code: string, message: string, start?: number, end?: number }[],
 *   alignment?: { start: number, end: number, answer_start: number, answer_end: number }[],
 *   detected_language?: string,
 * }} Prediction
 */

/**
 * @typedef {object} Counted
 * @property {number} tokens
 * @property {number} limit
 * @property {Record<string, number>} parts
 * @property {Stretch[]} unreadable
 * @property {Record<string, number>} [truncated]
 * @property {number} [pieces]
 * @property {Span[]} [segments]
 * @property {string} [instruction]
 * @property {boolean} [is_translation]
 * @property {Span[]} [protected]
 * @property {(Span & { translation: string })[]} [terms]
 * @property {Refusal} [refusal]
 */

/** @typedef {Counted & Asked & { remedy?: string, remedies?: string[] }} Count */

/**
 * @typedef {Asked & {
 *   phase: "empty" | "running" | "done" | "stopped" | "failed",
 *   text: string,
 *   prediction?: Prediction,
 *   refusal?: Refusal,
 *   ms?: number,
 *   progress?: number,
 * }} Run
 */

/**
 * @typedef {object} Job A file's.
 * @property {string} name
 * @property {number} [progress]
 * @property {string} [url]
 * @property {{ line: number, message: string }[]} [warnings]
 * @property {Refusal} [refusal]
 */

/**
 * @typedef {object} Start
 * @property {string} model
 * @property {boolean} needs_key
 * @property {boolean} is_ready
 * @property {string} example
 * @property {boolean} is_translator
 * @property {string?} source_language
 * @property {string?} target_language
 * @property {string[]} files
 */

/** @typedef {Start & Status & { identity: string }} Model */

/**
 * @typedef {object} Status
 * @property {string} name
 * @property {string} state
 * @property {{ name: string, state: string }[]} models
 * @property {string[]} language_pairs
 * @property {string} [error]
 * @property {string?} source
 * @property {string?} dtype
 * @property {string?} engine
 * @property {string?} revision
 * @property {Record<string, number>} defaults
 * @property {Record<string, number>} limits
 * @property {string[]} inputs
 * @property {string[]} fields
 * @property {string[]} languages
 * @property {string[]} adapters
 * @property {{ stage: string, device: string, state: string, pid: number?, restarts: number }[]} workers
 * @property {{ time: string, stage: string, reason: string, cause: string }[]} crashes
 * @property {{ caller: string, instances: number }[]} callers
 */

export {};
