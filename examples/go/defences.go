package main

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	lease = 2 * time.Second       // longer than a query, and short enough to wait out
	pause = 50 * time.Millisecond // between a waiter's tries
)

// naive runs a query for every request that misses.
func (s *shop) naive(ctx context.Context, id int64) ([]byte, error) {
	return s.cacheAside(ctx, id, s.ttl)
}

// jitter adds up to a sixth to each TTL, so that products loaded together expire apart.
func (s *shop) jitter(ctx context.Context, id int64) ([]byte, error) {
	return s.cacheAside(ctx, id, s.ttl+rand.N(s.ttl/6+1))
}

// nullCache also remembers, as an empty value, that a product does not exist.
func (s *shop) nullCache(ctx context.Context, id int64) ([]byte, error) {
	if product, err := s.look(ctx, id); !errors.Is(err, redis.Nil) {
		return product, err
	}
	product, err := s.fetch(ctx, id)
	if err != nil && !errors.Is(err, errNotFound) {
		return nil, err // a failed query is no absence
	}
	if err := s.redis.Set(ctx, productKey(id), product, s.ttl).Err(); err != nil {
		return nil, err
	}
	return product, err
}

// singleflight lets the requests of one process share one load of a product.
func (s *shop) singleflight(ctx context.Context, id int64) ([]byte, error) {
	if product, err := s.look(ctx, id); !errors.Is(err, redis.Nil) {
		return product, err
	}
	flight := s.flights.DoChan(productKey(id), func() (any, error) {
		// The load belongs to all who wait for it, so it must outlive the first of them.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		return s.naive(ctx, id) // looks again, since a load may have ended after our miss
	})
	select {
	case result := <-flight:
		return result.Val.([]byte), result.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// mutex lets one request over all processes load a product, under a lock in Redis.
func (s *shop) mutex(ctx context.Context, id int64) ([]byte, error) {
	for {
		if product, err := s.look(ctx, id); !errors.Is(err, redis.Nil) {
			return product, err
		}
		unlock, err := s.tryLock(ctx, id)
		if err != nil {
			return nil, err
		}
		if unlock != nil {
			defer unlock()
			return s.naive(ctx, id) // looks again, since the last holder may have loaded it
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// release deletes a lock only if it still holds our token, in one step.
const release = `if redis.call("GET", KEYS[1]) == ARGV[1] then return redis.call("DEL", KEYS[1]) end return 0`

// tryLock returns the function that frees the lock, or nil if another request holds it.
func (s *shop) tryLock(ctx context.Context, id int64) (unlock func(), err error) {
	token := cryptorand.Text()
	if taken, err := s.redis.SetNX(ctx, lockKey(id), token, lease).Result(); !taken {
		return nil, err
	}
	return func() {
		// This must run for a cancelled request too. If it fails, the lease frees the lock.
		s.redis.Eval(context.WithoutCancel(ctx), release, []string{lockKey(id)}, token)
	}, nil
}
