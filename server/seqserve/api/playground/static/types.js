// The server's replies, as far as the page reads them, and the page's own records.

/** @typedef {{ field: string, start: number, end: number }} Span */
/** @typedef {Span & { text: string }} Stretch */
/** @typedef {Stretch & { id: string?, title: string?, types: string[], probability: number, catalog?: string }} Entity */
/** @typedef {{ code: string, message: string, start?: number, end?: number }} Warning */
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
 *   warnings?: Warning[],
 *   segments?: { start: number, end: number, answer: string }[],
 *   redacted?: string,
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
 * @property {Span[]} [dropped]
 * @property {string} [redacted]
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
 *   remedy: string,
 *   revision: string?,
 *   prediction?: Prediction,
 *   refusal?: Refusal,
 *   ms?: number,
 *   progress?: number,
 * }} Run
 */

/** @typedef {{ line: number, code: string, message: string }} FileWarning */
/** @typedef {{ signal: AbortSignal, onText: (text: string) => void, onProgress: (share: number) => void }} Listener */
/** @typedef {{ title: string, texts: Record<string, string>, labels?: string[] }} Example */

/**
 * @typedef {object} Choices What the user has chosen in one view.
 * @property {string} [model]
 * @property {Record<string, string>} controls The value of each that has been changed, by its id.
 * @property {Record<string, string>} texts
 * @property {boolean} [isPaired]
 * @property {string[]} [labels]
 * @property {string[][]} [terms] Each is a target language, a term and its translation.
 */

/**
 * @typedef {object} Start
 * @property {string} model
 * @property {boolean} needs_key
 * @property {boolean} is_ready
 * @property {boolean} takes_instructions
 * @property {string?} source_language
 * @property {string?} target_language
 * @property {string[]} files
 */

/** @typedef {Start & Status & { identity: string }} Model */

/**
 * @typedef {object} Status
 * @property {string} name
 * @property {string} state
 * @property {Status[]} models
 * @property {string[]} tasks
 * @property {string[]} labels
 * @property {string[]} annotators
 * @property {string[]} entity_types
 * @property {number} memory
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
