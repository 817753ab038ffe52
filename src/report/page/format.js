// Numbers, amounts and times as text. They round as the tables of the command line do.

const BINARY_UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi"];
const HOURS_IN_A_MONTH = 730;
const wholeNumbers = new Intl.NumberFormat("en");
const twoDecimals = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

// Puts node-2 before node-10.
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const byName = (a, b) => naturally(a.name, b.name);
const number = (value) => wholeNumbers.format(value);
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function percent(fraction) {
  const rounded = Math.round(100 * fraction);
  const isTie = rounded - 100 * fraction === 0.5;
  return `${isTie && rounded % 2 === 1 ? rounded - 1 : rounded}%`;
}

const isDeviceClass = (resource) => resource.startsWith("deviceclass.resource.kubernetes.io/");
const isDevice = (resource) => isDeviceClass(resource) || (resource.includes("/") && !resource.includes("kubernetes.io/"));
const isInThousandths = (resource) => resource === "cpu" || isDeviceClass(resource);
const isInBytes = (resource) => /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource);

// `value` is in thousandths for cpu and device classes, and else in bytes or units.
function amount(resource, value) {
  if (resource === "cpu" && value % 1000 !== 0 && value < 10000) return `${value}m`;
  if (isInThousandths(resource)) return String(value / 1000);
  if (!isInBytes(resource)) return String(value);
  const power = Math.min(5, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return Math.ceil((value / 1024 ** power) * 100) / 100 + BINARY_UNITS[power];
}

// Reads a resource from a map of quantities as berth writes them. It is undefined if the map lacks the resource.
function quantity(amounts, resource) {
  if (!amounts || !Object.hasOwn(amounts, resource)) return undefined;
  const [, digits, unit] = amounts[resource].match(/^(-?\d+)(.*)$/);
  if (unit === "m") return Number(digits);
  return Number(digits) * (isInThousandths(resource) ? 1000 : 1024 ** BINARY_UNITS.indexOf(unit));
}

function amounts(all) {
  const resources = Object.keys(all).filter((resource) => resource !== "pods");
  return resources.map((resource) => `${amount(resource, quantity(all, resource))} ${resource}`).join(", ");
}

// As in 45s, 3m20s or 2d4h.
function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [[Math.floor(whole / 86400), "d"], [Math.floor(whole / 3600) % 24, "h"], [Math.floor(whole / 60) % 60, "m"], [whole % 60, "s"]];
  const first = parts.findIndex(([count]) => count > 0);
  return parts.slice(first, first + 2).filter(([count]) => count > 0).map((part) => part.join("")).join("") || "0s";
}

const timestamp = (unixSeconds) => new Date(unixSeconds * 1000).toISOString().replace(".000", "");

// A cost for an hour: as money for a month, or in TightPack's units where there are no prices.
const cost = (value, unit) => twoDecimals.format(unit === "tightpack" ? value : value * HOURS_IN_A_MONTH);
const costUnit = (unit) => (unit === "tightpack" ? "in TightPack's units" : "a month");
