// The server's replies, as far as the page reads them.

/** @typedef {{ field: string, start: number, end: number, text: string }} Stretch */
/** @typedef {Stretch & { id: string?, title: string?, types: string[], probability: number }} Entity */
/** @typedef {{ error: string, code: string, request_id?: string }} Refusal */
/** @typedef {{ instances: [Record<string, unknown>], parameters?: Record<string, unknown> }} Body */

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
 * }} Prediction
 */

/**
 * @typedef {object} Count
 * @property {number} tokens
 * @property {number} limit
 * @property {Record<string, number>} parts
 * @property {Stretch[]} unreadable
 * @property {Record<string, number>} [truncated]
 * @property {number} [pieces]
 * @property {Refusal} [refusal]
 */

/**
 * @typedef {object} Status
 * @property {string} model
 * @property {string} state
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
 * @property {{ stage: string, device: string, state: string, restarts: number }[]} workers
 * @property {{ time: string, stage: string, reason: string, cause: string }[]} crashes
 * @property {{ caller: string, instances: number }[]} callers
 */

export {};
